"""Turns results into tables, figures and console summaries."""
