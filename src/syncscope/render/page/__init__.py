"""Reports as the front end takes them. Every headline, threshold and order is decided here, and only laid out there."""
