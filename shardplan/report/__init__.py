"""Shows plans in the terminal, as JSON, as Markdown and as HTML."""
