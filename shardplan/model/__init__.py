"""The frozen values that the other packages pass to one another. docs/guide.md defines the words."""
