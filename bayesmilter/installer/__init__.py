"""What `setup` changes: our files, fitted to this host, and the edits to its servers."""
