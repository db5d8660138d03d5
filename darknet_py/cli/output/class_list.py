from darknet_py.datasets.writers.class_list import CLASS_LIST as CLASS_LIST
