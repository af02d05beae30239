"""What people see: the console, TensorBoard and the HTML report."""
