"""All that runs in the user's process. It imports only the standard library, and torch once the program has."""
