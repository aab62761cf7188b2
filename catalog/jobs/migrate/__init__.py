"""Migrating a 1.x catalog: its plan, its steps and its report."""
