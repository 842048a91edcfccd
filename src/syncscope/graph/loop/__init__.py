"""The program's loop: its steps, their phases and its loader, and what lies outside it."""
