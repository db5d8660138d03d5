"""One reader for each format. A reader says what its file says, and looks at no image."""
