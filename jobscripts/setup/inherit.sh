# TensorFlow stays the module's. --system-site-packages would miss it if the module is itself a virtual environment.
local packages='import sysconfig; print(sysconfig.get_path("purelib"))'
echo "import site; site.addsitedir('$(python -c "$packages")')" > "$("$environment/bin/python" -c "$packages")/module.pth"
