"""A module or package for each verb. None imports another."""
