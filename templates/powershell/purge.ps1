# Lists the folders that are to be purged, and removes what the engine has chosen from such a list.

function Get-PlainPath($path) { [IO.Path]::GetFullPath($path).Replace('\', '/').TrimEnd('/') }

function Assert-NoLink($path) {
    for ($folder = [IO.DirectoryInfo]::new($path); $folder; $folder = $folder.Parent) {
        if (Test-Link $folder.FullName) { throw "purge refuses $path, since $($folder.FullName) is a link." }
    }
}

function Assert-Purgeable($path) {
    $folder = [IO.DirectoryInfo]::new($path)
    if (-not $folder.Exists) { return }
    Assert-NoLink $path
    if (-not $folder.Parent.Parent) { throw "purge refuses $path, which is the root or a top-level folder of the system." }
    $ownHome = Get-PlainPath ([Environment]::GetFolderPath('UserProfile'))
    $isHome = -not $folder.Parent.Parent.Parent -and $folder.Parent.Name -eq 'Users'
    if ($isHome -or "$ownHome/".StartsWith("$(Get-PlainPath $path)/", 'OrdinalIgnoreCase')) {
        throw "purge refuses $path, which is a home folder or holds one."
    }
}

function Add-Contents($folder, $prefix, $records) {
    foreach ($item in $folder.EnumerateFileSystemInfos()) {
        $kind = if ($item.Attributes -band [IO.FileAttributes]::ReparsePoint) { 'O' } elseif ($item -is [IO.FileInfo]) { 'F' } else { 'D' }
        $records.Add("$kind`0$prefix/$($item.Name)")
        if ($kind -eq 'D') { Add-Contents $item "$prefix/$($item.Name)" $records }
    }
}

function Send-Listing($roots, $anchors, $limit) {
    $records = [Collections.Generic.List[string]]::new()
    $records.Add("L$(Get-PlainPath .)")
    foreach ($anchor in $anchors) { $records.Add("R$(if ([IO.Directory]::Exists($anchor)) { Get-PlainPath $anchor })") }
    foreach ($root in $roots) {
        Assert-Purgeable $root
        $records.Add('P')
        if ([IO.Directory]::Exists($root)) { Add-Contents ([IO.DirectoryInfo]::new($root)) . $records }
    }
    Send-Value $utf8.GetBytes($records -join "`0") $limit
}

function Remove-Names($folder, $names) {
    if (-not [IO.Directory]::Exists($folder)) { return }
    Assert-NoLink $folder
    foreach ($name in $names) {
        $path = [IO.Path]::GetFullPath("$folder/$name")
        if ([IO.Directory]::Exists($path) -and -not (Test-Link $path) -and [IO.Directory]::GetFileSystemEntries($path)) { continue }
        if ($run.Journal -and ([IO.Directory]::Exists($path) -or [IO.File]::Exists($path))) { Save-Removed $path }
        $isFolder = [IO.Directory]::Exists($path)
        if (-not $isFolder -and -not [IO.File]::Exists($path)) { continue }
        if (-not (Test-Link $path)) { [IO.File]::SetAttributes($path, 'Normal') }
        if ($isFolder) { [IO.Directory]::Delete($path) } else { [IO.File]::Delete($path) }
    }
}
