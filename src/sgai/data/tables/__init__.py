"""Reads CSV, TSV, Parquet and xlsx tables, and encodes their columns as features."""
