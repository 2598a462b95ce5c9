"""The record of a run, as text, JSON and a page."""
