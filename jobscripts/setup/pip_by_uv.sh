# Most Pythons come with a wheel of pip. uv installs that wheel at once, while ensurepip takes several seconds.
install_pip() {
    local wheel
    wheel=$("$extras/bin/python" -c 'import ensurepip, glob; print(*glob.glob(ensurepip.__path__[0] + "/_bundled/pip-*.whl")[:1])')
    "${HPCFLOW_UV:-uv}" pip install --offline --no-config --no-cache --python "$extras/bin/python" "$wheel" ||
        "$extras/bin/python" -m ensurepip
}
