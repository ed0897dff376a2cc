"""What is learnt: one module for each kind of data; export and prediction."""
