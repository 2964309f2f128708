"""Repositories, the trees of their commits, and snapshots of source files."""
