"""Finding, reading, writing and fetching files, whatever they hold."""
