"""What a catalog holds, as a report and as a page."""
