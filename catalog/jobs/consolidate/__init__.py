"""Merging and splitting files so that each period has one."""
