"""The demo, and the papers' tasks and settings."""
