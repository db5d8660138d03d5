"""What a run shows of itself: its events, logs, chart and previews."""
