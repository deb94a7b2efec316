{
 "channels": [
  "conda-forge"
 ],
 "dependencies": [
  "python=3.11.7",
  "pip",
  {
   "pip": [
    "-r requirements.txt",
    "mlflow-skinny==3.18.2",
    "pandas==3.1.2"
   ]
  }
 ]
}