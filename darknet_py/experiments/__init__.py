"""Many short trainings, to learn which settings suit a dataset."""
