"""The plan as torch modules, and the device they run on."""
