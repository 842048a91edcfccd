"""What several writers need to know of a program: the facts say what ran, and the source says where to edit."""
