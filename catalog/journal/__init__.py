"""The one way to change a catalog: journal, commit, recovery, trash and undo."""
