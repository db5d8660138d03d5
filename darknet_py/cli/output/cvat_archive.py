from darknet_py.datasets.writers.cvat_archive import CVAT_ARCHIVE as CVAT_ARCHIVE
