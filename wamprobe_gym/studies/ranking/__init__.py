"""Which of many models controls best."""
