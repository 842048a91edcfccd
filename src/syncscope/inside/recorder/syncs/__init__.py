"""Notices each sync as it happens, with its Python stack."""
