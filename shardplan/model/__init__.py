"""The frozen values that the other packages pass to one another. docs/glossary.md defines the words."""
