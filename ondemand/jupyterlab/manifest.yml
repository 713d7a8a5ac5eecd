name: JupyterLab for sensitive data
category: Interactive Apps
subcategory: Servers
role: batch_connect
description: |
  Starts JupyterLab in a confined job, with your class's stores. Only you can open it.
  Downloads are off: to take a result out, ask with `sguard data export`.
