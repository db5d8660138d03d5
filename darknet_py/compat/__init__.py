"""Stand-ins for Darknet's darknet.py and for OpenCV 4's Darknet importer."""
