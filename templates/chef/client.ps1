# Finds the client. Set above: $product, $program, $version, $client_path.
trap { "tfboot: $($_.Exception.Message -replace '\s*\n\s*', ' ')"; exit 1 }

function Find-Client {
    $released = if ([IO.Directory]::Exists('C:/hab/pkgs/chef/chef-infra-client')) {
        # Chef 19 keeps each version in a folder named for the time of its release.
        [IO.Directory]::GetDirectories('C:/hab/pkgs/chef/chef-infra-client', "$version*") |
            ForEach-Object { [IO.Directory]::GetDirectories($_) } |
            Sort-Object -Descending { [IO.Path]::GetFileName($_) } |
            ForEach-Object { "$_/bin/$program.bat" }
    }
    $usual = @{ chef = 'C:/opscode/chef/bin/chef-client.bat'; cinc = 'C:/cinc-project/cinc/bin/cinc-client.bat' }[$product]
    $candidates = if ($client_path) { $client_path } else { @($usual) + $released }
    foreach ($candidate in $candidates) {
        if ([IO.File]::Exists($candidate)) { return [IO.Path]::GetFullPath($candidate) }
    }
    $name = if ($client_path) { $client_path } else { $program }
    (Get-Command $name -CommandType Application -ErrorAction SilentlyContinue | Select-Object -First 1).Path
}

# Whether the client is there, in the wanted version. Starting it takes seconds, so it is asked
# only when the version matters.
function Test-Client {
    $client = Find-Client
    if (-not $client) { return $false }
    if (-not $version -and $product -ne 'chef-ice') { return $true }
    $script:found = [regex]::Match("$(& $client --version)", ': (\d[\d.]*)').Groups[1].Value
    if ($version) { "$found.".StartsWith("$version.") } else { [int]$found.Split('.')[0] -ge 19 }
}
