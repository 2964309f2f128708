"""The long-running processes: the one that serves the API and pages and keeps the schedule, and workers."""
