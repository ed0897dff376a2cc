"""Starting, following and reading runs."""
