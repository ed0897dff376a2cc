"""What a run is: its settings, presets, graph and churn."""
