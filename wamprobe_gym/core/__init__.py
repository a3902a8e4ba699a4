"""Records with their file formats, protocols, errors and seeding."""
