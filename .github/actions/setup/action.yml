name: Set up wheelfarm
description: Install wheelfarm from the checkout, with bubblewrap and room for a torch.
inputs:
  builds:
    description: Whether the job compiles.
    default: "false"
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.12"
    - run: pip install --quiet -e .
      shell: bash
    - if: inputs.builds == 'true'
      shell: bash
      run: |
        sudo rm -rf /usr/local/lib/android /usr/share/dotnet
        sudo apt-get update -qq
        sudo apt-get install -y -qq bubblewrap
        # Ubuntu keeps user namespaces from programs without an AppArmor profile.
        sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
