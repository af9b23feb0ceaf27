"""Working through tickets: finding those that need work, and reporting on them."""
