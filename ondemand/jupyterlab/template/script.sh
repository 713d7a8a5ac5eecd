#!/bin/bash
set -eo pipefail

# Add what gives python3 JupyterLab 4 here, such as `module load jupyter`.

# labconfig/ takes the download buttons out of JupyterLab's menus.
export JUPYTER_CONFIG_PATH=$PWD${JUPYTER_CONFIG_PATH:+:$JUPYTER_CONFIG_PATH}
exec python3 serve.py user_defined_context.json
