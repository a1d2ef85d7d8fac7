"""The one reader, and the one writer, of users' tables."""
