"""Suite files, case files and templates."""
