"""From files, arrays and cells to numbers. Nothing here knows a task."""
