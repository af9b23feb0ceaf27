"""What the tests run against: installed tools, the ACP schema, a scripted model, real agents."""
