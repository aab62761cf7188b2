"""Reading Arrow IPC streams that may be torn, and may hold millions of one-row batches.

Arrow's own reader spends about as long on a batch as Nautilus spends converting it. So all the
messages in a window of the file are parsed at once, as arrays, and each column is then copied out
of all its batches in one step.
"""
