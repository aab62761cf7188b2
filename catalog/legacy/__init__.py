"""Recognising what Nautilus 1.x wrote, and converting it."""
