# Places files. A list of them holds five items for each: number, hash, name, offset and size.
$journals = [IO.Path]::Combine([Environment]::GetFolderPath('UserProfile'), '.tfboot-changes')

function Remove-Journals($keys) { foreach ($key in $keys) { Remove-Path "$journals-$key" } }

function Get-Sum($path) {
    $content = [IO.File]::Open($path, 'Open', 'Read', 'ReadWrite, Delete')
    try { Format-Bytes ([Security.Cryptography.SHA256]::Create().ComputeHash($content)) } finally { $content.Dispose() }
}

function Test-File($place, $isPrivate, $hash, $size) {
    $file = [IO.FileInfo]::new($place)
    if ($hash -eq '-' -or -not $file.Exists -or $file.Length -ne $size) { return $false }
    try {
        (Get-Sum $place) -like "$hash*" -and
            (-not $isPrivate -or (Get-Acl -LiteralPath $place).Sddl -cmatch 'D:P[A-Z]*(\(A;;FA;;;(BA|SY)\))+$')
    } catch { $false }
}

# Reports the files that are already right, and returns where the others start in the list.
function Compare-Files($folder, $isPrivate, $files) {
    for ($index = 0; $index -lt $files.Count; $index += 5) {
        if ($link.Message.IsCompleted) { Sync-Stream }
        $place = [IO.Path]::Combine($folder, $files[$index + 2])
        if (Test-File $place $isPrivate $files[$index + 1] $files[$index + 4]) { Send-Marker "same $($files[$index])" } else { $index }
    }
}

function New-Folder($path) {
    if ($run.Journal) { Save-MissingFolders $path }
    [IO.Directory]::CreateDirectory($path).FullName
}

# Writes files beside their places, then renames them. $check names a script that must accept each.
function Add-Files($folder, $isPrivate, $files, $check) {
    $indices = @(Compare-Files $folder $isPrivate $files)
    if (-not $indices.Count) { return }
    $folder = New-Folder $folder
    $run.Pending = [IO.Path]::Combine($folder, ".tfboot-$($id.Substring(0, 6))")
    Update-Record
    if ($isPrivate) {
        New-PrivateFolder $run.Pending
        foreach ($index in $indices) { [IO.File]::Create([IO.Path]::Combine($run.Pending, $files[$index + 2])).Dispose() }
        Protect-Files ([IO.Path]::Combine($run.Pending, '*'))
    } else {
        $null = [IO.Directory]::CreateDirectory($run.Pending)
    }
    foreach ($index in $indices) {
        $name = $files[$index + 2]
        $written, $place = [IO.Path]::Combine($run.Pending, $name), [IO.Path]::Combine($folder, $name)
        if ([IO.Directory]::Exists($place)) { throw "$place exists and is not a regular file." }
        if ($link.Message.IsCompleted) { Sync-Stream }
        Save-Data $written $files[$index + 3] $files[$index + 4]
        if ($check) { Assert-Valid $check $written }
        if ($run.Journal) { Save-OldFile $place }
        if ([IO.File]::Exists($place)) { [IO.File]::SetAttributes($place, 'Normal') }
        # Replace keeps the old file's access list, which a private file must not take on.
        if ($isPrivate) { [IO.File]::Delete($place) }
        if ([IO.File]::Exists($place)) { [IO.File]::Replace($written, $place, [NullString]::Value) }
        else { [IO.File]::Move($written, $place) }
    }
    [IO.Directory]::Delete($run.Pending)
}

# Running a script rewrites it, so each file gets it anew.
function Assert-Valid($check, $copy) {
    $path = [IO.Path]::Combine($run.Stage, $check)
    $saved = [IO.File]::ReadAllBytes($path)
    Send-Marker launch
    $code = (Invoke-Script $check inline ($variables + @{ TFBOOT_FILE = $copy }) $stdout)[0]
    if ([int]$code -ne 0) { throw "validate refused the new $([IO.Path]::GetFileName($copy)), with exit code $code." }
    Send-Marker preparing
    [IO.File]::WriteAllBytes($path, $saved)
}

function Add-Folder($path, $isPrivate, $isPrivateIfNew) {
    $isNew = -not [IO.Directory]::Exists($path)
    $folder = (New-Folder $path).TrimEnd('\', '/')
    if ($isPrivate -and -not $isNew) {
        # Any user may have made it. Its owner and its own entries would outlast the new list.
        Invoke-Tool icacls.exe "`"$folder`" /setowner $($administrators[0])"
        Invoke-Tool icacls.exe "`"$folder`" /reset"
    }
    if ($isPrivate -or ($isPrivateIfNew -and $isNew)) { New-PrivateFolder $path $administrators }
}
