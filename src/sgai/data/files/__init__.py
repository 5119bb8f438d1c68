"""Readers for users' own files: tables, arrays and image folders."""
