import os

# The tests start thousands of processes. Each would compile its modules anew, and start threads for NumPy.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["OPENBLAS_NUM_THREADS"] = "1"
