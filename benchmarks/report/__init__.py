"""Results as Markdown and as a chart."""
