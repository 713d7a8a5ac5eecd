# Put in the name of your cluster's file in clusters.d, and your sensitive classes.
cluster: my_cluster
attributes:
  data_class:
    label: Data class
    widget: select
    options: [phi]
  work_dir:
    label: Directory
    help: Where JupyterLab opens, such as your study's store. Leave it empty for your home directory.
    widget: text_field
  cpus:
    label: CPUs
    widget: number_field
    value: 1
    min: 1
  gpus:
    label: GPUs
    widget: number_field
    value: 0
    min: 0
form:
  - data_class
  - work_dir
  - bc_account
  - bc_num_hours
  - cpus
  - gpus
