install_pip() { "$extras/bin/python" -m ensurepip; }
