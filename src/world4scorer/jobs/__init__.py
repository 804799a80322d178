"""What any long job needs: atomic files, output folders, progress, workers and arrays that resume."""
