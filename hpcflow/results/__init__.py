"""What a run has measured: metrics, the summary, efficiency and scaling."""
